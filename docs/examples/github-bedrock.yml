name: Fix the tests on Bedrock
on: workflow_dispatch

permissions:
  contents: read
  id-token: write

jobs:
  fix:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.BEDROCK_ROLE_ARN }}
          aws-region: us-east-1
          # These keys cannot be renewed, so they must outlast --timeout.
          role-duration-seconds: 3600
      - uses: sandboxrun/sandboxrun@main
        env:
          CLAUDE_CODE_USE_BEDROCK: "1"
        with:
          prompt: Make the tests pass.
          gate: python3 -m unittest discover -s tests
          args: |
            --timeout=45m
            --max-budget-usd=2
