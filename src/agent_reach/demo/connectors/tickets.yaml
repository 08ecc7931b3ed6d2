# A help desk that takes an API key in a header.
kind: http
name: tickets
version: 1.0.0
base_url: ${BUSINESS_URL}
auth: {type: api_key, credential: office, header: X-Api-Key}
actions:
  # A POST is a write: the gateway records it before sending, and never sends it twice.
  - name: ticket.create
    description: Open a support ticket.
    required_scopes: [tickets.write]
    input_schema:
      type: object
      properties:
        title: {type: string, maxLength: 200}
      required: [title]
    request: {method: POST, path: /tickets}
    response: {select: "{id: ticket.id}"}

  - name: ticket.list
    description: List the ten newest support tickets.
    required_scopes: [tickets.read]
    input_schema: {type: object, properties: {}}
    request: {method: GET, path: /tickets}
