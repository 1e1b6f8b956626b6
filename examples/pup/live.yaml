# Pup with two mistakes in its driver, as a live target.
policy: trot.py:trot
source: robot.yaml
target:
  distortions:
    - {kind: gap}
    - {kind: imu, axis: x, degrees: 180}
    - {kind: action_scale, factor: 2}
target_steps: 2000
