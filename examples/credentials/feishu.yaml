# A self-built Feishu app's tenant token. It has not met the live service.
type: token_endpoint
request:
  url: https://open.feishu.cn/open-apis/auth/v3/tenant_access_token/internal
  json: {app_id: "${FEISHU_APP_ID}", app_secret: "{secret}"}
secret: ${FEISHU_APP_SECRET}
token: tenant_access_token
expires_in: expire
