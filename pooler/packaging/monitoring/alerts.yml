# Prometheus alert rules for pgshoal. Name this file under `rule_files`, and scrape with `job_name: pgshoal`.
# The thresholds suit short transactions: adjust them to your own.
groups:
  - name: pgshoal
    rules:
      - alert: PgshoalDown
        expr: up{job="pgshoal"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: The process is gone or unreachable, or one of its workers does not answer.

      - alert: PgshoalRestarting
        expr: changes(process_start_time_seconds{job="pgshoal"}[15m]) > 2
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 15 minutes"
          description: Its log says why it stopped.

      - alert: PgshoalServerUnreachable
        expr: increase(pgshoal_errors_total{cause=~"server_connect|server_unavailable"}[2m]) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} keeps failing to connect to PostgreSQL"
          description: Its log names the server and the error.

      - alert: PgshoalClientsTurnedAway
        expr: increase(pgshoal_errors_total{cause=~"client_limit|overload|query_wait_timeout"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has turned clients away for {{ $labels.cause }}"
          description: Its log names the limit that was full.

      - alert: PgshoalClientsWaiting
        expr: pgshoal_pool_oldest_wait_seconds > 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Clients of {{ $labels.database }} as {{ $labels.user }} wait {{ $value | humanizeDuration }} for a server"
          description: SHOW CHECKOUTS on the console of {{ $labels.instance }} says who holds the pool.

      - alert: PgshoalLongTransaction
        expr: pgshoal_pool_oldest_checkout_seconds > 600
        labels:
          severity: warning
        annotations:
          summary: "A transaction in {{ $labels.database }} as {{ $labels.user }} has lasted {{ $value | humanizeDuration }}"
          description: SHOW CHECKOUTS on the console of {{ $labels.instance }} names its client.

      - alert: PgshoalNearMaxClients
        expr: pgshoal_clients / pgshoal_max_clients > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of max_client_conn"
          description: Raise it, or look for an application that leaks connections.

      # A limit on servers is often full in good health, since idle servers count.
      - alert: PgshoalNearClientLimit
        expr: pgshoal_limit_connections{setting=~"max_db_client_connections|max_user_client_connections"} / pgshoal_limit_max_connections > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.name }} is at {{ $value | humanizePercentage }} of {{ $labels.setting }} on {{ $labels.instance }}"
          description: Raise it, or look for an application that leaks connections.

      - alert: PgshoalLoginsFailing
        expr: rate(pgshoal_errors_total{cause=~"login|tls"}[5m]) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanize }} logins a second fail on {{ $labels.instance }}"
          description: Its log names the addresses and the reasons.

      - alert: PgshoalReloadFailed
        expr: pgshoal_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has refused its new configuration"
          description: It runs on with the old one, but may not start again. `pgshoal --check` says what is wrong.

      - alert: PgshoalLeftPaused
        expr: pgshoal_paused > 0 or pgshoal_database_paused > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is still paused"
          description: Clients queue until RESUME. SHOW STATE and SHOW DATABASES say what is paused.

      # These two are for target_session_attrs.
      - alert: PgshoalNoFitHost
        expr: pgshoal_fit_hosts == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has no {{ $labels.target }} host for {{ $labels.database }}"
          description: Clients wait until query_wait_timeout. SHOW HOSTS says why each host is not used.

      - alert: PgshoalHostDown
        expr: pgshoal_host_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.host }} does not answer the monitor of {{ $labels.database }} on {{ $labels.instance }}"
          description: SHOW HOSTS has the error.

      # The last three are for limit_scope = fleet.
      - alert: PgshoalPeerUnreachable
        expr: sum by (instance) (pgshoal_peers{state=~"silent|one_way|lost"}) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot borrow from {{ $value }} of its peers"
          description: SHOW BUDGET names them and says why. Their home shares are out of its reach.

      - alert: PgshoalPeersDisagree
        expr: sum by (instance) (pgshoal_peers{state=~"disagrees|changing"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} and {{ $value }} of its peers have not settled on members and limits"
          description: The smaller shares hold until every node has the same configuration and is within its share.

      - alert: PgshoalDuplicatePeerId
        expr: pgshoal_peers{state="duplicate"} > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} sees two nodes with one peer_id"
          description: Both use the same share, so the fleet can pass its limits. SHOW BUDGET names the id.
