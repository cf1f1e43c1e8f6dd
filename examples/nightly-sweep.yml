# Copy this to .github/workflows/. It sweeps the baselines that `replay save` wrote into replays/.
# Set the repository variable REPLAY_RUNNER to what pip installs it from: a git URL, or a wheel's.
name: Nightly replay sweep

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  REPLAY_RUNNER: ${{ vars.REPLAY_RUNNER }}
  REPLAY_STORE: /tmp/replay-store
  # Optional. With it, the agent draws the recorded random values.
  REPLAY_KEY: ${{ secrets.REPLAY_KEY }}

jobs:
  sweep:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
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
        # Divergences and errors fail the merge below, which reports them all at once.
        run: |
          replay sweep --shard "$SHARD" --json > "$RUNNER_TEMP/shard.json" || [ $? != 2 ]
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
      - uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/shard.json

  report:
    needs: sweep
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - name: Install Replay Runner
        run: pipx install --python python "$REPLAY_RUNNER"
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
      - uses: actions/cache/restore@v6
        with:
          path: ${{ env.REPLAY_STORE }}/sweeps
          key: replay-sweeps-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: replay-sweeps-
      - name: Merge
        run: |
          replay sweep --merge shard-*/shard.json --junit sweep.xml --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/cache/save@v6
        if: ${{ !cancelled() }}
        with:
          path: ${{ env.REPLAY_STORE }}/sweeps
          key: replay-sweeps-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: junit
          path: sweep.xml
