# Every replica answers /metrics with the leader's figures, so series are joined with max.
groups:
  - name: cede
    rules:
      - alert: CedeNotScheduling
        expr: absent(cede_scheduling == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No replica schedules, so nothing starts in projects. Run cede doctor."}
      - alert: CedeHistoryFailing
        expr: max(cede_history_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The history cannot be written. Scheduling goes on; check the database."}
      - alert: CedeVictimStuck
        expr: max(increase(cede_preemptions_total{outcome="VictimStuck"}[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A victim did not stop in time. cede preemptions names it and its node."}
      - alert: CedeReservationShort
        expr: max by (reservation) (cede_reservation_shortfall_gpus) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Reservation {{ $labels.reservation }} lacks {{ $value }} healthy GPUs."}
      - alert: CedeUnhealthyGpus
        expr: max by (model) (cede_gpus{state="installed"}) - max by (model) (cede_gpus{state="healthy"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} GPUs of model {{ $labels.model }} are unhealthy. cede capacity names them."}
      - alert: CedeBudgetLow
        expr: >-
          max by (project) (cede_project_month_gpu_seconds{state="used"})
          / max by (project) (cede_project_month_gpu_seconds{state="budget"}) > 0.8
        labels: {severity: info}
        annotations: {summary: "Project {{ $labels.project }} has used over 80% of this month's GPU-hours."}
