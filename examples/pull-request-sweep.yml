# Copy this to .github/workflows/. It sweeps the baselines that `replay save` wrote into replays/.
# Set the repository variable REPLAY_RUNNER to what pip installs it from: a git URL, or a wheel's.
# The label `live` adds a live sweep, which needs the model's key and so does not run for forks.
name: Replay sweep

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]

permissions:
  contents: read

concurrency:
  group: replay-${{ github.ref }}
  cancel-in-progress: true

env:
  REPLAY_RUNNER: ${{ vars.REPLAY_RUNNER }}

jobs:
  sweep:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - name: Install the agent and Replay Runner
        run: |
          python -m venv .venv
          .venv/bin/pip install -r requirements.txt
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
          pipx install --python python "$REPLAY_RUNNER"
      - name: Sweep
        # It fails until each change is accepted, so the pull request shows it in replays/.
        run: |
          replay sweep --markdown "$RUNNER_TEMP/sweep.md"
      - name: Live sweep
        if: ${{ !cancelled() && contains(github.event.pull_request.labels.*.name, 'live') }}
        run: |
          replay sweep --live model --max-cost 5 --markdown "$RUNNER_TEMP/sweep-live.md"
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - name: Summary
        if: ${{ !cancelled() }}
        run: |
          cat "$RUNNER_TEMP"/sweep*.md >> "$GITHUB_STEP_SUMMARY"
