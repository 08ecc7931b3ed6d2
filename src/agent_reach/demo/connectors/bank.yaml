kind: http
name: bank
version: 1.0.0
base_url: ${BUSINESS_URL}/bank
auth: {type: api_key, credential: office, header: X-Api-Key}
actions:
  - name: transfer.send
    description: Send money from the company's account to another.
    required_scopes: [bank.transfer]
    input_schema:
      type: object
      properties:
        iban: {type: string, description: The account that is paid}
        amount: {type: number, exclusiveMinimum: 0, description: In euros}
      required: [iban, amount]
    output_schema:
      type: object
      properties:
        id: {type: string}
    request: {method: POST, path: /transfers}
