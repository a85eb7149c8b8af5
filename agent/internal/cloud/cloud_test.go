package cloud

import (
	"path"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/hostfs"
	"github.com/mooring-dev/mooring/test/hosttest"
)

// machine returns a host with DMI values, written "file=value;file=value".
func machine(t *testing.T, values string) hostfs.Root {
	root := hosttest.Root(t, nil)
	for pair := range strings.SplitSeq(values, ";") {
		if file, value, ok := strings.Cut(pair, "="); ok {
			hosttest.Write(t, root, path.Join(dmiDir, file), value+"\n")
		}
	}
	return root
}

func TestDMI(t *testing.T) {
	for values, want := range map[string]facts.Provider{
		"sys_vendor=Amazon EC2":                     facts.AWS,
		"board_vendor=Amazon EC2":                   facts.AWS,
		"sys_vendor=Xen;bios_version=4.11.amazon":   facts.AWS,
		"sys_vendor=Xen;product_uuid=EC2E1916-9099": facts.AWS,
		"sys_vendor=Microsoft Corporation;chassis_asset_tag=7783-7084-3265-9085-8269-3286-77": facts.Azure,
		"sys_vendor=Google;product_name=Google Compute Engine":                                facts.GCP,
		"product_serial=GoogleCloud-1A2B":                                                     facts.GCP,
		"sys_vendor=QEMU;chassis_asset_tag=OracleCloud.com":                                   facts.Oracle,
		"product_name=Alibaba Cloud ECS":                                                      facts.Alibaba,
		"sys_vendor=Hetzner":                                                                  facts.Hetzner,
		"sys_vendor=DigitalOcean":                                                             facts.DigitalOcean,
		"sys_vendor=Vultr":                                                                    facts.Vultr,
		"sys_vendor=Linode":                                                                   facts.Akamai,
		"sys_vendor=Scaleway":                                                                 facts.Scaleway,
		"sys_vendor=UpCloud":                                                                  facts.UpCloud,
		"product_name=Exoscale Compute Platform":                                              facts.Exoscale,
		"chassis_vendor=IBM:Cloud Compute Server 1.0:Nova":                                    facts.IBM,
		"sys_vendor=Tencent Cloud":                                                            facts.Tencent,
		"product_name=OpenStack Nova;chassis_asset_tag=HUAWEICLOUD":                           facts.Huawei,
		"product_name=OpenStack Nova;product_uuid=ec2e1916":                                   facts.OpenStack,
		"chassis_asset_tag=OpenTelekomCloud":                                                  facts.OpenStack,
		"product_name=CloudStack KVM Hypervisor":                                              facts.CloudStack,

		"": facts.None, // an ARM board
		"sys_vendor=Microsoft Corporation;product_name=Virtual Machine": facts.None,
		"sys_vendor=Google;product_name=Eve":                            facts.None,
		"sys_vendor=innotek GmbH;board_vendor=Oracle Corporation":       facts.None,
		"sys_vendor=IBM;chassis_vendor=IBM":                             facts.None,
		"sys_vendor=Huawei":                                             facts.None,
		"sys_vendor=Dell Inc.;product_uuid=ec2e1916":                    facts.None,
	} {
		got, warnings := Reader(machine(t, values))().Identify("")
		if got == nil || got.Provider != want || len(warnings) > 0 || (got.Evidence == "") != (want == facts.None) {
			t.Errorf("%s: got %+v and %q, want %s", values, got, warnings, want)
		}
	}
}

func TestSourcesTogether(t *testing.T) {
	const (
		aws   = `{"v1": {"cloud_name": "aws", "region": "eu-west-1", "availability_zone": "eu-west-1b"}, "ds": {"meta_data": {"instance-type": "t2.nano"}}}`
		azure = `{"v1": {"cloud_name": "azure", "region": "westus", "availability_zone": "0"}, "ds": {"meta_data": {"imds": {"compute": {"vmSize": "D2", "zone": "3"}}}}}`
	)
	cloud := func(provider facts.Provider, evidence, region, zone, instanceType string) facts.Cloud {
		return facts.Cloud{Provider: provider, Evidence: evidence, Region: region, Zone: zone, InstanceType: instanceType}
	}
	for name, tc := range map[string]struct {
		dmi, instanceData, providerID string
		want                          facts.Cloud // zero for unknown
		warns                         bool
	}{
		"cloud-init adds to DMI": {dmi: "sys_vendor=Amazon EC2;product_name=m5.large", instanceData: aws,
			want: cloud(facts.AWS, "sys_vendor=Amazon EC2", "eu-west-1", "eu-west-1b", "m5.large")},
		"another cloud's data adds nothing": {dmi: "sys_vendor=Vultr", instanceData: aws, want: cloud(facts.Vultr, "sys_vendor=Vultr", "", "", "")},
		"a fault domain is no zone":         {instanceData: azure, providerID: "hcloud://1", want: cloud(facts.Azure, "cloud_name=azure", "westus", "3", "D2")},
		"metadata of another shape": {instanceData: `{"ds": {"meta_data": []}, "v1": {"cloud_name": "gce", "region": null}}`,
			want: cloud(facts.GCP, "cloud_name=gce", "", "", "")},
		"only the platform has a name": {dmi: "sys_vendor=Example Servers", instanceData: `{"v1": {"platform": "openstack", "cloud_name": "unknown", "region": "north"}}`,
			want: cloud(facts.OpenStack, "platform=openstack", "north", "", "")},
		"no cloud name at all":     {instanceData: `{"v1": {"platform": "gce", "cloud_name": null}}`, want: cloud(facts.GCP, "platform=gce", "", "", "")},
		"a brand of a platform":    {instanceData: `{"v1": {"platform": "openstack", "cloud_name": "example"}}`, want: cloud(facts.OpenStack, "platform=openstack", "", "", "")},
		"the cloud before its API": {instanceData: `{"v1": {"platform": "openstack", "cloud_name": "huaweicloud"}}`, want: cloud(facts.Huawei, "cloud_name=huaweicloud", "", "", "")},
		"a copy of EC2's API":      {instanceData: `{"v1": {"platform": "ec2", "cloud_name": "unknown"}}`, want: facts.Cloud{Provider: facts.None}},
		"AWS providerID":           {providerID: "aws:///us-gov-west-1a/i-1", want: cloud(facts.AWS, "providerID=aws://", "us-gov-west-1", "us-gov-west-1a", "")},
		"GCE providerID":           {providerID: "gce://p/us-east4-c/vm", want: cloud(facts.GCP, "providerID=gce://", "us-east4", "us-east4-c", "")},
		"Nebius":                   {providerID: "nebius://i", want: cloud(facts.Nebius, "providerID=nebius://", "", "", "")},
		"names of no cloud":        {instanceData: `{"v1": {"cloud_name": "nocloud"}}`, providerID: "k3s://n", want: facts.Cloud{Provider: facts.None}},
		"broken data, and DMI":     {dmi: "sys_vendor=Vultr", instanceData: "{", want: cloud(facts.Vultr, "sys_vendor=Vultr", "", "", ""), warns: true},
		"broken data alone":        {instanceData: "{", warns: true},
		"unreadable DMI":           {dmi: "sys_vendor/is-a-folder=", warns: true},
		"root-only DMI":            {dmi: "product_uuid/is-a-folder=", want: facts.Cloud{Provider: facts.None}},
	} {
		root := machine(t, tc.dmi)
		if tc.instanceData != "" {
			hosttest.Write(t, root, instanceDataFile, tc.instanceData)
		}
		var got facts.Cloud
		found, warnings := Reader(root)().Identify(tc.providerID)
		if found != nil {
			got = *found
		}
		if got != tc.want || len(warnings) > 0 != tc.warns {
			t.Errorf("%s: got %+v and %q, want %+v", name, got, warnings, tc.want)
		}
	}
}

func FuzzClues(f *testing.F) {
	f.Add([]byte(`{"v1": {"cloud_name": "aws", "region": "r"}}`), "aws:///us-east-1a/i-1")
	f.Fuzz(func(t *testing.T, instanceData []byte, providerID string) {
		candidate, _ := parseInstanceData(instanceData)
		got, _ := Sources{cloudInit: candidate}.Identify(providerID)
		if !got.Provider.Known() || len(got.Evidence+got.Region+got.Zone+got.InstanceType) > 512 {
			t.Errorf("got %+v", got)
		}
	})
}
