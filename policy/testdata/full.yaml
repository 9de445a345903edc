# Every key of the policy.
version: 1
image: golang:1.26
limits: {cpus: 1.5, memory: 4GiB, pids: 512, tmp: 1GiB, disk: 10GiB, timeout: 30m}
env:
  pass: [CI]
  set: {GOFLAGS: -mod=mod, PYTHON: 3.10, DEBUG: no}
network:
  allow: [pkg.example.com, "*.example.org", "localhost:5432"]
  private_ranges: [10.20.0.0/16]
  server_tools: [web_search]
setup:
  run: npm ci
  cache: [package-lock.json]
  allow: [pkg.example.com]
workdir:
  copy: true
  unprotect: [.github/workflows]
  cwd: packages/api
agent:
  mode: acceptEdits
  model: some-model
  version: 2.1.328
  tools: [Read, Edit, Bash]
  max_turns: 50
  max_budget_usd: 2.5
  max_tokens: 2000000
  instructions: [CLAUDE.md]
  skills: [.claude/skills]
  subagents: [.claude/agents]
  output_schema: summary.schema.json
  mcp_servers:
    notes: {command: python3, args: [notes.py], env: {LEVEL: 2}}
permissions:
  deny:
    - Edit(tests/**)
    - {rule: "Bash(rm -rf *)", reason: Delete the files you mean by name.}
  ask: ["Bash(git commit *)"]
  allow: ["Bash(python3 -m unittest *)"]
  approver: {run: /usr/local/bin/approve, timeout: 90s}
hooks:
  context: |
    Do not edit tests.
    Run them before you finish.
  gate: {run: python3 -m unittest discover -s tests, retries: 0, fresh: true}
  redact:
    - {pattern: '\b(1\d{2})\d{4}(\d{4})\b', replace: '${1}****${2}'}
  custom:
    - {event: PreToolUse, matcher: Bash, run: ./check.sh, where: sandbox, timeout: 5s, async: false}
packages: [nodejs=22, pnpm]
services:
  db: {run: postgres -D ~/pg -k /tmp, ready: pg_isready -h /tmp, timeout: 90s}
