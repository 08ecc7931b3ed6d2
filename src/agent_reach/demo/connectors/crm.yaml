# A CRM behind OAuth 2. The credential `crm` is crm-credential.yaml: the gateway fetches and renews tokens.
kind: http
name: crm
version: 1.0.0
base_url: ${BUSINESS_URL}/crm
auth: {type: bearer, credential: crm}
# The default is 30 seconds, which is long to wait in a demo.
breaker: {cooldown: 2}
actions:
  - name: customer.query
    description: Look up one customer's name and level by id. Not for their tickets.
    required_scopes: [crm.read]
    input_schema:
      type: object
      properties:
        customer_id: {type: string, description: Such as C-1001}
      required: [customer_id]
    # The CRM also answers with a credit limit. It is not listed here, so no agent sees it.
    output_schema:
      type: object
      properties:
        name: {type: string}
        level: {type: string}
    request: {method: GET, path: "/customers/{customer_id}"}
    # While the CRM is down, a person is asked to follow up.
    fallback:
      action: message.leave
      params: "{text: join(' ', ['Call back customer', params.customer_id])}"

  - name: customer.delete
    description: Delete a customer for good.
    required_scopes: [crm.delete]
    input_schema:
      type: object
      properties:
        customer_id: {type: string, description: Such as C-1001}
      required: [customer_id]
    # The CRM answers with no body.
    output_schema: {type: "null"}
    request: {method: DELETE, path: "/customers/{customer_id}"}
