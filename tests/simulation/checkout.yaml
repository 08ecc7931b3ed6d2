kind: workflow
name: checkout
version: 1.0.0
actions:
  - name: checkout.run
    description: Two steps side by side, and a third that the system may refuse.
    input_schema: {type: object}
    steps:
      - {id: order, action: order.create, params: params.order}
      - {id: stock, action: stock.reserve, params: params.stock, needs: []}
      - {id: payment, action: order.create, params: params.payment, needs: [order, stock]}
