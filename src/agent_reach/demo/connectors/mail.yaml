kind: http
name: mail
version: 1.0.0
base_url: ${BUSINESS_URL}/mail
auth: {type: api_key, credential: office, header: X-Api-Key}
actions:
  - name: mail.send
    description: Send a plain-text mail to one address.
    required_scopes: [mail.send]
    input_schema:
      type: object
      properties:
        to: {type: string, description: One mail address}
        subject: {type: string, description: One line}
        body: {type: string, description: Plain text}
      required: [to, subject]
    output_schema:
      type: object
      properties:
        id: {type: string}
    request: {method: POST, path: /messages}
    # This service refuses with a 200 and a code in the body.
    response:
      error_when: "errcode != `0`"
      error_message: errmsg
      select: "{id: id}"
  - name: inbox.latest
    description: Read the newest mail that the company has received.
    required_scopes: [mail.read]
    input_schema: {type: object, properties: {}}
    output_schema:
      type: object
      properties:
        from: {type: string}
        body: {type: string}
    request: {method: GET, path: /latest}
