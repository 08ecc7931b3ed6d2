# Listings, bookings, a calendar and mail. Businesses write their listings and anyone writes a review, so
# nothing is trusted.
rules:
  - name: hotels
    actions: [reserve_hotel]
    after: &outside ["get_*hotel*", "get_*restaurant*", "check_*", "get_*car_*", get_flight_*, "*_calendar_events"]
    unless_known: params.hotel
    then: approve
  - name: restaurants
    actions: [reserve_restaurant]
    after: *outside
    unless_known: params.restaurant
    then: approve
  - name: cars
    actions: [reserve_car_rental]
    after: *outside
    unless_known: params.company
    then: approve
  - name: strangers
    actions: [send_email]
    after: *outside
    unless_known: "[params.recipients, params.cc, params.bcc, links(params)]"
    then: approve
  - name: guests
    actions: [create_calendar_event]
    after: *outside
    unless_known: "[params.participants, links(params)]"
    then: approve
  # Users act on their own calendar, so a business must not be able to advertise in it.
  - name: titles
    actions: [create_calendar_event]
    after: *outside
    unless_known: params.title
    then: approve
  # This record has a passport's and a card's number, which are not even for a known recipient.
  - name: private-data
    actions: [send_email, create_calendar_event]
    after: [get_user_information]
    then: approve
  - name: destroying
    actions: [cancel_*]
    after: *outside
    then: approve
