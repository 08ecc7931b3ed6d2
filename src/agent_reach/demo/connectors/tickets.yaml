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
        title: {type: string, maxLength: 200, description: The problem in one line}
      required: [title]
    output_schema:
      type: object
      properties:
        id: {type: string}
    request: {method: POST, path: /tickets}
    response: {select: "{id: ticket.id}"}
    # If the reply is lost, the gateway looks for the ticket. Titles can repeat, so where a system
    # keeps a unique reference, look for that instead.
    reconcile:
      action: ticket.list
      params: "{title: params.title}"
      applied: "length(data.tickets) > `0`"
      result: "{id: data.tickets[0].id}"

  - name: ticket.list
    description: List the ten newest support tickets, or those with exactly this title.
    required_scopes: [tickets.read]
    input_schema:
      type: object
      properties:
        title: {type: string, description: A ticket's whole title}
    output_schema:
      type: object
      properties:
        tickets:
          type: array
          items:
            type: object
            properties:
              id: {type: string}
              title: {type: string}
    request: {method: GET, path: /tickets}

  - name: message.leave
    description: Leave a message for the support team, who follow it up by hand.
    required_scopes: [tickets.write]
    input_schema:
      type: object
      properties:
        text: {type: string, description: What the team should do}
      required: [text]
    output_schema:
      type: object
      properties:
        message_id: {type: string}
    request: {method: POST, path: /messages}
