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

  - name: report.export
    description: Export a whole year's sales as a CSV file. It takes a while.
    required_scopes: [reports.export]
    input_schema:
      type: object
      properties:
        year: {type: integer}
      required: [year]
    request: {method: POST, path: /exports}
    # The service answers 202 at once, and later posts the result to the URL that it got in notify_url.
    deferred: {param: notify_url}
    async_timeout: 60
