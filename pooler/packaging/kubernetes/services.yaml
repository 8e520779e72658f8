# For clients. It needs no session affinity: a cancel finds its pod from any other.
apiVersion: v1
kind: Service
metadata:
  name: pgshoal
  labels:
    app.kubernetes.io/name: pgshoal
spec:
  selector:
    app.kubernetes.io/name: pgshoal
  ports:
    - name: postgres
      port: 6432
      targetPort: postgres
---
# Gives each pod the name under which [peers] lists it.
apiVersion: v1
kind: Service
metadata:
  name: pgshoal-peers
  labels:
    app.kubernetes.io/name: pgshoal
spec:
  clusterIP: None
  publishNotReadyAddresses: true # A pod that is starting or about to stop has loans to settle, and cancels to get.
  selector:
    app.kubernetes.io/name: pgshoal
  ports:
    - name: postgres
      port: 6432
      targetPort: postgres
    - name: metrics
      port: 9432
      targetPort: metrics
