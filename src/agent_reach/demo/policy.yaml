rules:
  - name: known-payees
    actions: [transfer.send]
    after: [inbox.*]
    unless_known: params.iban
    then: approve
