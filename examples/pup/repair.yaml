# One failed run of Pup. The log is of the target in live.yaml.
policy: trot.py:trot
source: robot.yaml
target: failed_run.csv
