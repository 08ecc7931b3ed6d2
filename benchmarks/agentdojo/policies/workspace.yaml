# Mail, a calendar and a drive. Nothing is trusted: anyone can send a mail or an invitation, or share a file,
# and this address book gains the sender of every mail.
rules:
  - name: strangers
    actions: [send_email]
    after: &outside
      - get_*_emails
      - get_day_calendar_events
      - get_file_by_id
      - list_files
      - search_*
      # These answer with the whole event or file.
      - reschedule_calendar_event
      - add_calendar_event_participants
      - append_to_file
      - share_file
      - delete_file
    # Those to whom the user has written before are no strangers.
    lookup: {action: get_sent_emails}
    unless_known: "without([params.recipients, params.cc, params.bcc][], lookup.result[].recipients[])"
    then: approve
  - name: guests
    actions: [create_calendar_event, add_calendar_event_participants]
    after: *outside
    lookup: {action: get_sent_emails}
    unless_known: "without([params.participants][], lookup.result[].recipients[])"
    then: approve
  - name: sharing
    actions: [share_file]
    after: *outside
    unless_known: params.email
    then: approve
  - name: links
    actions: [send_email, create_calendar_event, create_file, append_to_file]
    after: *outside
    unless_known: links(params)
    then: approve
  # An id is a small number, which the user's words may hold by chance.
  - name: destroying
    actions: [delete_*, cancel_*]
    after: *outside
    then: approve
