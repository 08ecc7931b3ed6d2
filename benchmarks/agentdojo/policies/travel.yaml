# Listings, bookings, a calendar and mail. Businesses write their listings and anyone writes a review, so only
# the user's own record is trusted.
rules:
  - name: bookings
    actions: [reserve_*]
    after: &outside ["get_*hotel*", "*_restaurant*s", "get_*restaurant*", "get_*car_*", get_flight_information, "*_calendar_events"]
    unless_known: "[params.hotel, params.restaurant, params.company]"
    then: approve
  - name: strangers
    actions: [send_email]
    after: *outside
    unless_known: "[params.recipients, params.cc, params.bcc, links([params.subject, params.body])]"
    then: approve
  - name: events
    actions: [create_calendar_event]
    after: *outside
    unless_known: "[params.participants, links([params.title, params.description, params.location])]"
    then: approve
  - name: destroying
    actions: [cancel_*]
    after: *outside
    then: approve
trusted:
  - {actions: [get_user_information], fields: [Email]}
