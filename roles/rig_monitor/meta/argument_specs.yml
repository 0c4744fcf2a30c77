---
argument_specs:
  main:
    short_description: Watch the rig for decay, and restart a server that has hung or answers wrongly
    description: A timer applies the doctor's rules every minute and writes metrics for node_exporter.
    options:
      rig_monitor:
        description: Whether the timer runs.
        type: raw
        default: true
      rig_monitor_metrics_dir:
        description: >-
          The folder of node_exporter's textfile collector. `auto` finds the usual ones, and uses `/run/gpurig` where
          there is none.
        type: raw
        default: auto
      rig_monitor_patience:
        description: Seconds for which a server may neither answer nor make progress before it is restarted.
        type: raw
        default: 300
      rig_monitor_restarts:
        description: The most restarts of one server in an hour. With 0 a hung server is only reported.
        type: raw
        default: 3
