# agent-reach credential set crm --tenant shop --connector crm --file crm-credential.yaml
type: oauth2_client_credentials
token_url: ${BUSINESS_URL}/crm/oauth/token
client_id: gateway
client_secret: ${CRM_CLIENT_SECRET}
