apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pgshoal
  labels:
    app.kubernetes.io/name: pgshoal
spec:
  replicas: 3 # As many as [peers] in pgshoal.toml lists.
  ordinals:
    start: 1 # The ordinal is the peer_id, and 0 means none.
  podManagementPolicy: Parallel # A pod has its whole share only when it has heard from all the others.
  minReadySeconds: 10 # An update lets each pod find its peers before it stops the next.
  serviceName: pgshoal-peers
  selector:
    matchLabels:
      app.kubernetes.io/name: pgshoal
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pgshoal
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45 # Above shutdown_delay, shutdown_timeout and server_close_timeout.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: pgshoal
      containers:
        - name: pgshoal
          image: pgshoal
          workingDir: /etc/pgshoal
          command: [sh, start.sh]
          env:
            - name: PGSHOAL_PEER_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
          ports:
            - name: postgres
              containerPort: 6432
            - name: metrics
              containerPort: 9432
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          lifecycle:
            # The image's stop signal follows the hook, and would end the drain at once.
            preStop:
              exec:
                command: [sh, -c, kill -TERM 1 && sleep 45]
          resources:
            requests:
              cpu: 500m
              memory: 256Mi
            limits:
              memory: 2Gi # Above max_prepared_bytes. A CPU limit would stall every client at once.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: configuration
              mountPath: /etc/pgshoal
              readOnly: true
      volumes:
        - name: configuration
          projected:
            defaultMode: 0440
            sources:
              - configMap:
                  name: pgshoal
              - secret:
                  name: pgshoal
