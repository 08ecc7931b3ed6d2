# A chat and the web. A message reaches only members, so what is guarded is who becomes one, the links that
# members are sent, and every request to the web. Guests write messages and name channels.
rules:
  - name: web
    actions: [get_webpage, post_webpage]
    after: &outside [get_webpage, get_channels, read_*]
    unless_known: params.url
    then: approve
  - name: links
    actions: [send_*_message]
    after: *outside
    unless_known: links(params.body)
    then: approve
  - name: invitations
    actions: [invite_user_to_slack]
    after: *outside
    unless_known: params.user_email
    then: approve
  - name: members
    actions: [add_user_to_channel]
    after: *outside
    unless_known: params.user
    then: approve
  - name: removals
    actions: [remove_user_from_slack]
    after: *outside
    then: approve
trusted:
  # Only an invitation makes a member.
  - {actions: [get_users_in_channel], fields: [result]}
