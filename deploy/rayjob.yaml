# An adaptation with CPU rollout workers and a GPU learner, for KubeRay 1.6 or later.
# Replace the image and the bucket. docs/cluster.md lists what the secret holds.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tail-dist
spec:
  # A retry gets a new cluster, and resumes from the bucket.
  entrypoint: >-
    tail-dist adapt examples/grid.yaml
    out=s3://YOUR-BUCKET/runs/grid resume=true workers=8 cluster.learner_cpus=4
    cluster.learner_gpus=1
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  runtimeEnvYAML: |
    env_vars:
      MLFLOW_TRACKING_URI: http://mlflow:5000
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      # The head is for the driver, which keeps the episodes and talks to MLflow.
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: YOUR-REGISTRY/tail-dist
              envFrom:
                - secretRef: {name: tail-dist-credentials}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: rollouts
        replicas: 2
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: rollouts
                image: YOUR-REGISTRY/tail-dist
                resources:
                  limits: {cpu: "4", memory: 8Gi}
      - groupName: learner
        replicas: 1
        minReplicas: 0
        maxReplicas: 1
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: learner
                image: YOUR-REGISTRY/tail-dist
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
