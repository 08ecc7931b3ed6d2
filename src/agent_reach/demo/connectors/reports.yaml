kind: http
name: reports
version: 1.0.0
base_url: ${BUSINESS_URL}/reports
auth: {type: api_key, credential: office, header: X-Api-Key}
actions:
  - name: report.sales
    description: The number of orders and the revenue in one week of this year.
    required_scopes: [reports.read]
    input_schema:
      type: object
      properties:
        week_number: {type: integer, minimum: 1, maximum: 53}
      required: [week_number]
    aliases: {week_number: [week]}
    # The path does not use week_number, so it goes in the query.
    request: {method: GET, path: /sales}
