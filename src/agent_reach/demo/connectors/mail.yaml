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
        to: {type: string}
        subject: {type: string}
        body: {type: string}
      required: [to, subject]
    request: {method: POST, path: /messages}
    # This service refuses with a 200 and a code in the body.
    response:
      error_when: "errcode != `0`"
      error_message: errmsg
      select: "{id: id}"
