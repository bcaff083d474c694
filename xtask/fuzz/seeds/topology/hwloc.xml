<?xml version='1.0'?>
<topology version='2.0'>
<object type='Machine' cpuset='0xf' nodeset='0x3' allowed_cpuset='0x7'>
<object type='Package' gp_index='2' cpuset='0x3' nodeset='0x1'>
<object type='NUMANode' os_index='0' cpuset='0x3' local_memory='4096'/>
<object type='Bridge'><object type='Bridge' pci_busid='0:01.0'><object type='Bridge' pci_busid='1:00.0' pci_link_speed='15.75'>
<object type='PCIDev' pci_busid='3:00.0' pci_type='0302 [10de:1db8]'><object type='OSDev' gp_index='70'><info name='GPUModel' value='Made &lt;Up&gt;'/></object></object>
<object type='PCIDev' pci_busid='4:00.0' pci_type='0200 [15b3:1017]'><object type='OSDev' name='mlx5_0' osdev_type='3'><info name='Port1State' value='4'/><info name='Port1GID0' value='fe80::7'/></object></object>
</object></object></object></object>
<object type='Package' cpuset='0xc' nodeset='0x2'>
<object type='NUMANode' os_index='1' cpuset='0xc'/>
<object type='PCIDev' gp_index='71' pci_busid='80:01.0' pci_type='0302 [10de:1db8]'/>
<object type='PCIDev' pci_busid='80:02.0' pci_type='0108 [144d:a80a]'><object type='OSDev' name='nvme0n1'><info name='Size' value='9KiB'/></object></object>
</object>
<distances latency_base='10'><latency value='1'/><latency value='2'/><latency value='2'/><latency value='1'/></distances>
</object>
<distances2 type='NUMANode' kind='5'><indexes>0 1</indexes><u64values>10 21 21 10</u64values></distances2>
<distances2hetero name='NVLinkBandwidth'><indexes>OSDev:70 PCIDev:71</indexes><u64values>0 50000 50000 0</u64values></distances2hetero>
</topology>
