name: Publish the manual and the leaderboard

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

concurrency:
  group: publish

jobs:
  rebuild:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write
    outputs:
      page: ${{ steps.page.outputs.artifact_id }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: main
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make board
      - run: make docs # The site includes the page that `make board` has just written.
      - id: page
        uses: actions/upload-pages-artifact@v5
        with:
          path: site
      - name: Commit the tables
        # If main has moved on, this push fails, and the run that is waiting does the work.
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git add leaderboard
          git diff --cached --quiet && exit 0
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git commit --message "Rebuild the leaderboard"
          gh auth setup-git
          git push origin HEAD:main

  deploy:
    needs: rebuild
    # The site goes out even if a branch rule refuses the commit.
    if: ${{ !cancelled() && needs.rebuild.outputs.page }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
