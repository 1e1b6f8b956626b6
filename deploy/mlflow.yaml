# A shared MLflow server that asks for a password, and is reachable inside the cluster only.
# Replace the image and the bucket. docs/cluster.md lists what the two secrets hold.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  replicas: 1
  selector:
    matchLabels: {app: mlflow}
  template:
    metadata:
      labels: {app: mlflow}
    spec:
      containers:
        - name: mlflow
          image: YOUR-REGISTRY/tail-dist
          command:
            - mlflow
            - server
            - --app-name=basic-auth
            - --host=0.0.0.0
            - --port=5000
            - --workers=2
            - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
            - --artifacts-destination=s3://YOUR-BUCKET/mlflow
          env:
            - {name: MLFLOW_AUTH_CONFIG_PATH, value: /etc/mlflow/auth.ini}
          envFrom:
            - secretRef: {name: mlflow-server}
          volumeMounts:
            - {name: auth, mountPath: /etc/mlflow, readOnly: true}
          ports:
            - containerPort: 5000
          readinessProbe:
            httpGet: {path: /health, port: 5000}
          resources:
            limits: {cpu: "2", memory: 4Gi}
      volumes:
        - name: auth
          secret: {secretName: mlflow-auth}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app: mlflow}
  ports:
    - port: 5000
