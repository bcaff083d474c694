<!-- A <system version="0"> in a comment is not the root. -->
<system version="1">
  <cpu numaid="1" affinity="000000f0">
    <pci busid="0000:81:00.0" class="0x030200" vendor="0x10de" device="0x2330" link_speed="" link_width="0">
      <gpu sm="90"><nvlink target="fffffff:ffff:ff" count="16" tclass="0x068000"/><c2c bw="45000" count="10"/></gpu>
    </pci>
    <nic><net name="eth0" speed="10000" port="0" guid="0x0"/></nic>
  </cpu>
  <cpu numaid="0" affinity="0000000f">
    <pci busid="0000:01:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:03:00.0" class="0x030200" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu sm="90">
          <nvlink target="0000:f1:00.0" count="9" tclass="0x068000"/>
          <nvlink target="0000:f2:00.0" count="9" tclass="0x068000"/>
          <nvlink target="0000:03:00.0" count="2" tclass="0x030200"/>
          <nvlink target="0000:77:00.0" count="2" tclass="0x030200"/>
        </gpu>
      </pci>
      <pci busid="0000:04:00.0" class="0x020000">
        <nic><net name="mlx5_0" speed="200000" port="1" guid="0x1234560003abcdef"/></nic>
      </pci>
      <pci busid="0000:05:00.0" class="0x060400"><pci busid="0000:07:00.0" class="0x020700"/></pci>
    </pci>
    <pci busid="0000:41:00.0" class="0x020000" vendor="0x1d0f" device="0xefa1"/>
  </cpu>
</system>
