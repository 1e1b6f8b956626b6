# For `ray job submit --runtime-env deploy/runtime_env.yaml`, from the root of this repository.
# Ray uploads the folder, less what git ignores, so every node gets this version of tail-dist.
# The nodes must have its dependencies, as deploy/Dockerfile gives them.
working_dir: .
excludes: [/docs/, /tests/]
env_vars:
  MLFLOW_DISABLE_TELEMETRY: "true"
  # A job does not see the environment that submits it. To log to a shared server:
  # MLFLOW_TRACKING_URI: http://mlflow:5000
