# Group chats in Feishu (飞书). Written from Feishu's public documents: it has not met the live service.
# The credential is ../credentials/feishu.yaml. The app needs its bot turned on, and permission to list chats and to
# read and send their messages. For Lark, change the host to open.larksuite.com in both files.
kind: http
name: feishu
version: 1.0.0
base_url: https://open.feishu.cn/open-apis
auth:
  type: bearer
  credential: feishu
  expired_when: code == `99991663`
actions:
  - name: feishu.chat.list
    description: List the group chats that the bot is in, with their ids.
    input_schema:
      type: object
      properties:
        page_token: &page {type: string, x-sensitive: false, description: The cursor that came with the page before.}
    request: {method: GET, path: /im/v1/chats}
    response:
      <<: &errors {error_when: code != `0`, error_message: msg}
      select: "data.items[].{chat_id: chat_id, name: name}"
      next: &next "data.has_more && {page_token: data.page_token}"
    examples:
      - name: pages by token
        request: {method: GET, url: /im/v1/chats}
        answer: {code: 0, msg: success, data: {items: [{chat_id: oc_1, name: 客服}], has_more: true, page_token: dmJC}}
        data: [{chat_id: oc_1, name: 客服}]
        meta: {next: {page_token: dmJC}}

  - name: feishu.message.list
    description: Read a chat's messages, newest first. Each one's content is JSON in a string.
    input_schema:
      type: object
      properties:
        chat_id: &chat {type: string, description: "The chat's id, which starts with oc_."}
        page_token: *page
      required: [chat_id]
    request:
      method: GET
      path: /im/v1/messages
      query: {container_id_type: "'chat'", container_id: params.chat_id, sort_type: "'ByCreateTimeDesc'"}
    response:
      <<: *errors
      select: "data.items[].{message_id: message_id, sender: sender.id, type: msg_type, content: body.content}"
      next: *next
    examples:
      - name: reads the last page
        params: {chat_id: oc_1}
        request: {url: "/im/v1/messages?container_id_type=chat&container_id=oc_1&sort_type=ByCreateTimeDesc"}
        answer:
          code: 0
          data:
            has_more: false
            items: [{message_id: om_1, sender: {id: ou_1}, msg_type: text, body: {content: '{"text":"你好"}'}}]
        data: [{message_id: om_1, sender: ou_1, type: text, content: '{"text":"你好"}'}]
        meta: {next: null}

  # Feishu sends at most one message for a `uuid` within an hour, so for that long these two can be repeated.
  - name: feishu.message.send
    description: Send a text message to a group chat.
    idempotency_param: uuid
    idempotency_window: 3600
    input_schema:
      type: object
      properties:
        chat_id: *chat
        text: &text {type: string, description: What to say.}
      required: [chat_id, text]
    request:
      method: POST
      path: /im/v1/messages?receive_id_type=chat_id
      content_type: &json application/json; charset=utf-8
      json: {receive_id: params.chat_id, msg_type: "'text'", content: "to_string({text: params.text})"}
    response: &sent
      <<: *errors
      select: "{message_id: data.message_id}"
      # Feishu refuses with a 400, except that 230049 means "still sending". It promises nothing of an error in a 200.
      unknown_when: code == `230049` || (status() == `200` && code != `0`)
    examples:
      - name: sends
        params: &hello {chat_id: oc_1, text: 'Say "hi"'}
        request:
          method: POST
          url: /im/v1/messages?receive_id_type=chat_id
          body:
            receive_id: oc_1
            msg_type: text
            content: '{"text":"Say \"hi\""}'
            uuid: &task 0123456789abcdef0123456789abcdef
        answer: {code: 0, msg: success, data: {message_id: om_2}}
        data: {message_id: om_2}
      - name: reports a certain no
        params: *hello
        answer: {status: 400, body: {code: 230002, msg: The bot is not in the group.}}
        status: business_error
        error: {message: not in the group}
      - name: does not take a message on its way for a no
        params: *hello
        answer: {status: 400, body: {code: 230049, msg: Still sending.}}
        status: unknown

  - name: feishu.message.reply
    description: Answer one message with text, quoting it.
    idempotency_param: uuid
    idempotency_window: 3600
    input_schema:
      type: object
      properties:
        message_id: {type: string, description: "The message to answer. Its id starts with om_."}
        text: *text
      required: [message_id, text]
    request:
      method: POST
      path: /im/v1/messages/{message_id}/reply
      content_type: *json
      json: {msg_type: "'text'", content: "to_string({text: params.text})"}
    response: *sent
    examples:
      - name: replies
        params: {message_id: om_1, text: OK}
        request:
          method: POST
          url: /im/v1/messages/om_1/reply
          body: {msg_type: text, content: '{"text":"OK"}', uuid: *task}
        answer: {code: 0, data: {message_id: om_3}}
        data: {message_id: om_3}
