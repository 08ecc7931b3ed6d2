# Messages and groups in WeCom (企业微信). Written from WeCom's public documents: it has not met the live service.
# The credential is ../credentials/wecom.yaml. Put your app's id in `agentid` below, and add the gateway's
# address to the app's trusted IPs.
kind: http
name: wecom
version: 1.0.0
base_url: https://qyapi.weixin.qq.com/cgi-bin
auth:
  type: api_key
  credential: wecom
  query: access_token
  expired_when: errcode == `42001` || errcode == `40014`
actions:
  # The app must be allowed to use customer contact (客户联系).
  - name: wecom.customer_group.list
    description: List the ids of the group chats that staff have with customers. Not for internal groups.
    effect: read
    input_schema:
      type: object
      properties:
        cursor: {type: string, description: The cursor that came with the page before.}
    request: {method: POST, path: /externalcontact/groupchat/list, json: {limit: 100}}
    response:
      <<: &errors
        error_when: errcode != `0`
        error_message: "join(': ', [to_string(errcode), errmsg])"
      select: "group_chat_list[].{chat_id: chat_id}"
      next: "{cursor: next_cursor}"
    examples:
      - name: pages by cursor
        params: {cursor: r9Fq}
        request: {method: POST, body: {limit: 100, cursor: r9Fq}}
        answer: {errcode: 0, errmsg: ok, group_chat_list: [{chat_id: wr01, status: 0}], next_cursor: tJzl}
        data: [{chat_id: wr01}]
        meta: {next: {cursor: tJzl}}

  # One recipient at a time: of several, WeCom skips those that it cannot reach, and still answers 0.
  - name: wecom.message.send
    description: Send a text message to one member of staff.
    input_schema:
      type: object
      properties:
        userid: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_@.-]*$", description: The member's account.}
        # WeCom cuts a text at 2,048 bytes, and a character takes up to four.
        text: {type: string, maxLength: 512, description: What to say.}
      required: [userid, text]
    request:
      method: POST
      path: /message/send
      json: {touser: params.userid, agentid: 1000002, msgtype: "'text'", text: {content: params.text}}
    response:
      <<: *errors
      select: "{msgid: msgid}"
      # -1 is "busy", and does not say whether the write was done. So only these errors count as a no: a wrong
      # user or app, no permission, an untrusted IP, no one to send to, and a group's wrong id, name or members.
      unknown_when: &doubt >-
        !contains(['0', '40003', '40056', '48002', '60011', '60020', '60111', '81013',
        '86001', '86004', '86005', '86006', '86007', '86207', '86215'], to_string(errcode))
    examples:
      - name: sends
        params: &hello {userid: zhangsan, text: 你好}
        request: {method: POST, body: {touser: zhangsan, agentid: 1000002, msgtype: text, text: {content: 你好}}}
        answer: {errcode: 0, errmsg: ok, msgid: m1}
        data: {msgid: m1}
      - name: reports a certain no
        params: *hello
        answer: {errcode: 81013, errmsg: no valid recipient, invaliduser: zhangsan}
        status: business_error
      - name: does not take busy for a no
        params: *hello
        answer: {errcode: -1, errmsg: system busy}
        status: unknown
      - name: does not write to everyone
        params: {userid: "@all", text: 你好}
        error: {code: invalid_params}

  - name: wecom.group.get
    description: Read the name, owner and members of an internal group that this app created.
    input_schema:
      type: object
      properties:
        chatid: &chatid {type: string, pattern: "^[A-Za-z0-9]{1,32}$", description: "The group's id, of letters and digits."}
      required: [chatid]
    request: {method: GET, path: /appchat/get}
    response: {<<: *errors, select: "chat_info.{chatid: chatid, name: name, owner: owner, userlist: userlist}"}
    examples:
      - name: puts the code first, where the probe below reads it
        params: {chatid: incident42}
        answer: {errcode: 86003, errmsg: no such chat}
        error: {code: upstream_rejected, message: "86003: no such chat"}

  # The whole company must be in the app's visible range.
  - name: wecom.group.create
    description: Create an internal group chat, under an id that you choose and no other group has.
    input_schema:
      type: object
      properties:
        chatid: *chatid
        name: {type: string, maxLength: 50, description: The name that members see.}
        owner: {type: string, description: The account of the member who owns it.}
        userlist: {type: array, items: {type: string}, minItems: 2, description: "Every member's account, the owner's too."}
      required: [chatid, name, owner, userlist]
    request: {method: POST, path: /appchat/create}
    response: {<<: *errors, select: "{chatid: chatid}", unknown_when: *doubt}
    reconcile:
      action: wecom.group.get
      params: "{chatid: params.chatid}"
      # True if it is there under that name, and false if no group has the id. Anything else settles nothing.
      applied: >-
        data.name == params.name || (!starts_with(error.message || '', '86003:') && 'unclear')
      result: "{chatid: data.chatid}"
    examples:
      - name: creates one
        params: &group {chatid: incident42, name: 故障 42, owner: lisi, userlist: [lisi, zhangsan]}
        request: {method: POST, body: *group}
        answer: {errcode: 0, errmsg: ok, chatid: incident42}
        data: {chatid: incident42}
