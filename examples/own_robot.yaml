# Your own policy and your own black-box target. Paths start from this file's folder.
policy: own_robot.py:balance
source: CartPole-v1
target: own_robot.py:open_robot
channel_names: [position, velocity, angle, angular_velocity]
target_steps: 2000
