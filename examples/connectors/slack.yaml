# Channels and messages in Slack. Written from Slack's public documents: it has not met the live service.
# The credential `slack` is a bot token with channels:read, channels:history, chat:write and reactions:write.
kind: http
name: slack
version: 1.0.0
base_url: https://slack.com/api
auth: {type: bearer, credential: slack}
actions:
  - name: slack.channel.list
    description: List the public channels with their ids, which the other Slack actions need.
    input_schema:
      type: object
      properties:
        cursor: &cursor {type: string, description: The cursor that came with the page before.}
    request: {method: GET, path: /conversations.list, query: {exclude_archived: true, limit: 200}}
    response:
      <<: &errors {error_when: "!ok", error_message: error}
      select: "channels[].{id: id, name: name, is_member: is_member}"
      next: &next "{cursor: response_metadata.next_cursor}"
    examples:
      - name: pages by cursor
        request: {method: GET, url: "/conversations.list?exclude_archived=true&limit=200"}
        answer: {ok: true, channels: [{id: C01, name: support, is_member: true}], response_metadata: {next_cursor: dGVh}}
        data: [{id: C01, name: support, is_member: true}]
        meta: {next: {cursor: dGVh}}
      - name: ends at an empty cursor
        params: {cursor: dGVh}
        answer: {ok: true, channels: [], response_metadata: {next_cursor: ""}}
        meta: {next: null}

  - name: slack.message.list
    description: Read a channel's messages, newest first. Replies inside threads are left out.
    input_schema:
      type: object
      properties:
        channel: &channel {type: string, description: "The channel's id, such as C0123456789. Not its name."}
        cursor: *cursor
      required: [channel]
    request: {method: GET, path: /conversations.history, query: {limit: 15}}
    response: {<<: *errors, select: "messages[].{ts: ts, user: user, text: text}", next: *next}
    examples:
      - name: finds an error inside a 200
        params: {channel: C01}
        request: {method: GET, url: "/conversations.history?channel=C01&limit=15"}
        answer: {ok: false, error: not_in_channel}
        error: {code: upstream_rejected, message: not_in_channel}

  # Slack documents no idempotency key, and the same text may be posted twice, so there is no probe.
  - name: slack.message.post
    description: Post a message to a channel, or reply in a thread.
    input_schema:
      type: object
      properties:
        channel: *channel
        text: {type: string, maxLength: 4000, description: What to say.}
        thread_ts: {type: string, description: The ts of the message to reply to.}
      required: [channel, text]
    request: {method: POST, path: /chat.postMessage, form: {}}
    response:
      <<: *errors
      select: "{channel: channel, ts: ts}"
      # After internal_error or fatal_error, the write may be done. So only these errors count as a no.
      unknown_when: &doubt >-
        !ok && !contains(['not_authed', 'invalid_auth', 'account_inactive', 'token_revoked', 'missing_scope',
        'no_permission', 'channel_not_found', 'not_in_channel', 'is_archived', 'msg_too_long', 'no_text',
        'rate_limited', 'bad_timestamp', 'message_not_found', 'invalid_name', 'already_reacted',
        'too_many_emoji', 'too_many_reactions'], error)
    examples:
      - name: posts
        params: &hello {channel: C01, text: Hello}
        request: {method: POST, url: /chat.postMessage, body: channel=C01&text=Hello}
        answer: {ok: true, channel: C01, ts: "1700000000.000100"}
        data: {channel: C01, ts: "1700000000.000100"}
      - name: reports a certain no
        params: *hello
        answer: {ok: false, error: channel_not_found}
        status: business_error
      - name: does not take an internal error for a no
        params: *hello
        answer: {ok: false, error: internal_error}
        status: unknown

  - name: slack.reaction.add
    description: React to a message with an emoji.
    # A second try finds the reaction there, which counts as success.
    effect: idempotent
    input_schema:
      type: object
      properties:
        channel: *channel
        timestamp: {type: string, description: The message's ts.}
        name: {type: string, description: "The emoji's name without colons, such as eyes."}
      required: [channel, timestamp, name]
    request: {method: POST, path: /reactions.add, form: {}}
    response:
      error_when: "!ok && error != 'already_reacted'"
      error_message: error
      unknown_when: *doubt
      select: "{reacted: `true`}"
    examples:
      - name: succeeds if the reaction is there already
        params: {channel: C01, timestamp: "1700000000.000100", name: eyes}
        request: {method: POST, url: /reactions.add, body: channel=C01&timestamp=1700000000.000100&name=eyes}
        answer: {ok: false, error: already_reacted}
        data: {reacted: true}
