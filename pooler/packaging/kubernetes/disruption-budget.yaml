apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pgshoal
  labels:
    app.kubernetes.io/name: pgshoal
spec:
  maxUnavailable: 1 # Nobody can borrow the share of a pod that is down.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: pgshoal
