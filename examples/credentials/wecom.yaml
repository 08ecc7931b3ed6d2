# A self-built WeCom app's access token. It has not met the live service.
type: token_endpoint
request:
  url: https://qyapi.weixin.qq.com/cgi-bin/gettoken
  query: {corpid: "${WECOM_CORP_ID}", corpsecret: "{secret}"}
secret: ${WECOM_APP_SECRET}
token: access_token
expires_in: expires_in
