<!-- Pup: a quadruped of 5.4 kg. Only its trunk and feet touch the floor. -->
<mujoco model="pup">
  <option timestep="0.005" integrator="implicitfast"/>

  <default>
    <joint axis="0 1 0" armature="0.01" damping="0.05"/>
    <motor ctrlrange="-15 15"/>
    <geom contype="0" conaffinity="0" rgba="0.25 0.27 0.3 1"/>
    <default class="thigh">
      <geom type="capsule" fromto="0 0 0 0 0 -0.16" size="0.016" mass="0.25"/>
    </default>
    <default class="shin">
      <geom type="capsule" fromto="0 0 0 0 0 -0.16" size="0.011" mass="0.08"/>
    </default>
    <default class="foot">
      <geom pos="0 0 -0.16" size="0.018" mass="0.02" contype="1"/>
    </default>
  </default>

  <worldbody>
    <light pos="0 -1 3" dir="0 0.3 -1" directional="true"/>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" rgba="0.9 0.9 0.9 1"/>
    <body name="trunk" pos="0 0 0.27">
      <freejoint/>
      <geom type="box" size="0.19 0.06 0.04" mass="4" contype="1" rgba="0.9 0.6 0.2 1"/>
      <body name="front_left_thigh" pos="0.16 0.06 0">
        <joint name="front_left_hip" axis="1 0 0"/>
        <joint name="front_left_thigh"/>
        <geom class="thigh"/>
        <body name="front_left_shin" pos="0 0 -0.16">
          <joint name="front_left_knee"/>
          <geom class="shin"/>
          <geom class="foot"/>
        </body>
      </body>
      <body name="front_right_thigh" pos="0.16 -0.06 0">
        <joint name="front_right_hip" axis="1 0 0"/>
        <joint name="front_right_thigh"/>
        <geom class="thigh"/>
        <body name="front_right_shin" pos="0 0 -0.16">
          <joint name="front_right_knee"/>
          <geom class="shin"/>
          <geom class="foot"/>
        </body>
      </body>
      <body name="rear_left_thigh" pos="-0.16 0.06 0">
        <joint name="rear_left_hip" axis="1 0 0"/>
        <joint name="rear_left_thigh"/>
        <geom class="thigh"/>
        <body name="rear_left_shin" pos="0 0 -0.16">
          <joint name="rear_left_knee"/>
          <geom class="shin"/>
          <geom class="foot"/>
        </body>
      </body>
      <body name="rear_right_thigh" pos="-0.16 -0.06 0">
        <joint name="rear_right_hip" axis="1 0 0"/>
        <joint name="rear_right_thigh"/>
        <geom class="thigh"/>
        <body name="rear_right_shin" pos="0 0 -0.16">
          <joint name="rear_right_knee"/>
          <geom class="shin"/>
          <geom class="foot"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor joint="front_left_hip"/>
    <motor joint="front_left_thigh"/>
    <motor joint="front_left_knee"/>
    <motor joint="front_right_hip"/>
    <motor joint="front_right_thigh"/>
    <motor joint="front_right_knee"/>
    <motor joint="rear_left_hip"/>
    <motor joint="rear_left_thigh"/>
    <motor joint="rear_left_knee"/>
    <motor joint="rear_right_hip"/>
    <motor joint="rear_right_thigh"/>
    <motor joint="rear_right_knee"/>
  </actuator>
</mujoco>
