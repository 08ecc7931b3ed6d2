# Customers, charges and refunds in Stripe. Written from Stripe's public documents: it has not met the live service.
# The credential `stripe` is a restricted key that may read customers and charges, and write refunds.
kind: http
name: stripe
version: 1.0.0
base_url: https://api.stripe.com/v1
auth: {type: bearer, credential: stripe}
actions:
  - name: stripe.customer.list
    description: Find the customers who have an email address, with their ids.
    input_schema:
      type: object
      properties:
        email: {type: string, description: The whole address. Its case matters.}
        starting_after: &after {type: string, description: The last id of the page before.}
      required: [email]
    request: {method: GET, path: /customers}
    response:
      select: "data[].{id: id, name: name, email: email}"
      next: &next "has_more && {starting_after: data[-1].id}"
    examples:
      - name: finds one
        params: {email: ann@example.com}
        request: {method: GET, url: "/customers?email=ann%40example.com"}
        answer: {object: list, has_more: false, data: [{id: cus_1, name: Ann, email: ann@example.com, balance: 0}]}
        data: [{id: cus_1, name: Ann, email: ann@example.com}]
        meta: {next: null}

  - name: stripe.charge.list
    description: List a customer's payments, newest first. Amounts are in the currency's smallest unit.
    input_schema:
      type: object
      properties:
        customer: {type: string, description: "The customer's id, which starts with cus_."}
        starting_after: *after
      required: [customer]
    request: {method: GET, path: /charges}
    response:
      select: "data[].{id: id, amount: amount, amount_refunded: amount_refunded, currency: currency, status: status}"
      next: *next
    examples:
      - name: pages by the last id
        params: {customer: cus_1}
        request: {method: GET, url: "/charges?customer=cus_1"}
        answer: {has_more: true, data: [{id: ch_2, amount: 900}, {id: ch_1, amount: 2500}]}
        meta: {next: {customer: cus_1, starting_after: ch_1}}

  - name: stripe.refund.list
    description: List the refunds of one charge, to see whether their money has gone back.
    input_schema:
      type: object
      properties:
        charge: &charge {type: string, description: "The charge's id, which starts with ch_ or py_."}
        starting_after: *after
      required: [charge]
    request: {method: GET, path: /refunds}
    response: {select: "data[].{id: id, amount: amount, currency: currency, status: status}", next: *next}
    examples:
      - name: lists them
        params: {charge: ch_1}
        request: {method: GET, url: "/refunds?charge=ch_1"}
        answer: {has_more: false, data: [{id: re_1, amount: 500, currency: eur, status: pending}]}
        data: [{id: re_1, amount: 500, currency: eur, status: pending}]

  - name: stripe.refund.create
    description: Refund all or part of a charge. The money has gone back only once the refund's status is succeeded.
    approval: true
    idempotency_header: Idempotency-Key
    # Stripe may forget a key after 24 hours, so a refund that is still unknown by then is not sent again.
    idempotency_window: 86400
    input_schema:
      type: object
      properties:
        charge: *charge
        amount: {type: integer, minimum: 1, description: "In the currency's smallest unit, such as cents."}
        reason: {type: string, enum: [duplicate, requested_by_customer], description: Why it is refunded.}
      required: [charge, amount]
    request: {method: POST, path: /refunds, form: {}}
    response:
      select: "{id: id, amount: amount, currency: currency, status: status}"
      # A 409 can mean that an earlier request with this key is still running.
      unknown_when: status() == `409`
      error_message: error.message
    examples:
      - name: refunds
        params: &refund {charge: ch_1, amount: 500}
        request: {method: POST, url: /refunds, body: charge=ch_1&amount=500}
        answer: {id: re_1, object: refund, amount: 500, currency: eur, status: succeeded}
        data: {id: re_1, amount: 500, currency: eur, status: succeeded}
      - name: reports a certain no
        params: *refund
        answer: {status: 400, body: {error: {code: charge_already_refunded, message: It has been refunded.}}}
        status: business_error
        error: {message: It has been refunded.}
      - name: does not take a key in use for a no
        params: *refund
        answer: {status: 409, body: {error: {code: idempotency_key_in_use, message: The key is in use.}}}
        status: unknown
