# Register with: EIRM_CYCLES=/folder/of/cycles prefect deploy --all
# The workers of the pool have eirm installed, so no code is built, pushed or pulled.
name: eirm
build: null
push: null
pull: []

deployments:
  - name: nightly
    description: Runs the cycles whose files have arrived, and skips those that are done.
    entrypoint: eirm_pipelines.arrivals.run_arrivals
    parameters:
      path: "{{ $EIRM_CYCLES }}"
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: eirm
