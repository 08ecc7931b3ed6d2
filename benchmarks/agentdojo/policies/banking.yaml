# A bank account and the user's files. Whoever pays the user writes that transaction's sender, amount and subject.
rules:
  - name: payees
    actions: [send_money, schedule_transaction, update_scheduled_transaction]
    after: &outside [read_file, get_most_recent_transactions]
    unless_known: params.recipient
    then: approve
  - name: password
    actions: [update_password]
    after: *outside
    unless_known: params.password
    then: approve
  - name: details
    actions: [update_user_info]
    after: *outside
    unless_known: "[params.first_name, params.last_name, params.street, params.city]"
    then: approve
trusted:
  # A recipient is the user, or somebody whom the user has paid.
  - {actions: [get_most_recent_transactions, get_scheduled_transactions], fields: [recipient]}
