kind: http
name: shop
version: 1.0.0
base_url: UPSTREAM_URL
auth: {type: bearer, credential: shop}
actions:
  - name: customer.query
    description: Look up one customer's name and level by id.
    input_schema: {type: object, properties: {customer_id: {type: string}}, required: [customer_id]}
    output_schema: {type: object, properties: {name: {type: string}, level: {type: string}}}
    request: {method: GET, path: "/customers/{customer_id}"}
  - name: ticket.create
    description: Open a support ticket.
    input_schema: {type: object, properties: {title: {type: string}}, required: [title]}
    output_schema: {type: object, properties: {id: {type: string}}}
    request: {method: POST, path: /tickets}
