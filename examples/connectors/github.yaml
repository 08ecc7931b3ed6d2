# Issues on GitHub. Written from GitHub's public documents: it has not met the live service.
# The credential `github` is a token that may read and write the repositories' issues.
kind: http
name: github
version: 1.0.0
base_url: https://api.github.com
headers: {Accept: application/vnd.github+json, X-GitHub-Api-Version: "2022-11-28"}
auth: {type: bearer, credential: github}
actions:
  - name: github.issue.list
    description: List a repository's issues and pull requests, newest first, without their text.
    input_schema:
      type: object
      properties:
        owner: &owner {type: string, description: The account or organisation that has the repository.}
        repo: &repo {type: string, description: "The repository's name, without its owner."}
        state: {type: string, enum: [open, closed, all], description: Only open ones if left out.}
        page: {type: integer, minimum: 1, description: The page to fetch.}
        after: {type: string, description: The cursor that came with the page before.}
      required: [owner, repo]
    # The next page is in the Link header, which needs no rule. It may set `after` as well as `page`.
    request: {method: GET, path: "/repos/{owner}/{repo}/issues"}
    response:
      select: "[].{number: number, title: title, state: state, is_pull_request: pull_request != `null`}"
    examples:
      - name: pages by the Link header
        params: {owner: acme, repo: shop, state: all}
        request: {method: GET, url: "/repos/acme/shop/issues?state=all"}
        answer:
          status: 200
          headers: {Link: '<https://api.github.com/repositories/7/issues?state=all&after=Y3Vy&page=2>; rel="next"'}
          body: [{id: 9001, number: 12, title: Slow checkout, state: open}]
        data: [{number: 12, title: Slow checkout, state: open, is_pull_request: false}]
        meta: {next: {owner: acme, repo: shop, state: all, after: Y3Vy, page: 2}}

  - name: github.issue.get
    description: Read one issue by its number, with its text but not its comments.
    input_schema: &one_issue
      type: object
      properties:
        owner: *owner
        repo: *repo
        number: &number {type: integer, minimum: 1, description: The issue's number in that repository.}
      required: [owner, repo, number]
    request: {method: GET, path: "/repos/{owner}/{repo}/issues/{number}"}
    response: {select: "{number: number, title: title, state: state, body: body, url: html_url}"}
    examples:
      - name: reports a missing issue
        params: {owner: acme, repo: shop, number: 99}
        request: {method: GET, url: /repos/acme/shop/issues/99}
        answer: {status: 404, body: {message: Not Found}}
        error: {code: upstream_rejected, message: Not Found}

  # GitHub takes no idempotency key, and a title is not unique, so no probe could tell this issue from
  # another. If an answer is lost, the write stays unknown until a person has looked.
  - name: github.issue.create
    description: Open a new issue in a repository.
    input_schema:
      type: object
      properties:
        owner: *owner
        repo: *repo
        title: {type: string, description: One line that says what is wrong or wanted.}
        body: {type: string, description: "The details, in Markdown."}
      required: [owner, repo, title]
    request: {method: POST, path: "/repos/{owner}/{repo}/issues"}
    response: {select: "{number: number, url: html_url}"}
    examples:
      - name: opens one
        params: {owner: acme, repo: shop, title: Slow checkout}
        request: {method: POST, url: /repos/acme/shop/issues, body: {title: Slow checkout}}
        answer: {status: 201, body: {number: 12, html_url: "https://github.com/acme/shop/issues/12"}}
        data: {number: 12, url: "https://github.com/acme/shop/issues/12"}
      - name: does not take a 502 for a no
        params: {owner: acme, repo: shop, title: Slow checkout}
        answer: {status: 502, body: {message: Server Error}}
        status: unknown

  - name: github.issue.close
    description: Close an issue. It is not deleted, and a person can reopen it.
    input_schema: *one_issue
    request: {method: PATCH, path: "/repos/{owner}/{repo}/issues/{number}", json: {state: "'closed'"}}
    response: {select: "{number: number, state: state}"}
    reconcile:
      action: github.issue.get
      params: "{owner: params.owner, repo: params.repo, number: params.number}"
      applied: data.state == 'closed'
      result: "{number: data.number, state: data.state}"
    examples:
      - name: closes one
        params: {owner: acme, repo: shop, number: 12}
        request: {method: PATCH, url: /repos/acme/shop/issues/12, body: {state: closed}}
        answer: {number: 12, state: closed, title: Slow checkout}
        data: {number: 12, state: closed}
