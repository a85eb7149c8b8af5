package cloud

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/hostfs"
)

const (
	dmiDir = "sys/class/dmi/id"

	assetTag       = "chassis_asset_tag"
	sysVendor      = "sys_vendor"
	productName    = "product_name"
	productSerial  = "product_serial"
	productUUID    = "product_uuid"
	hypervisorUUID = "sys/hypervisor/uuid"

	amazonEC2 = "Amazon EC2"
)

type dmiRule struct {
	file     string
	matches  func(value, want string) bool
	want     string
	provider facts.Provider
}

func equals(value, want string) bool { return value == want }

// dmiRules are tried in order. Asset tags come first, because a cloud that sets one often runs on another
// vendor's stack, and shows that vendor's name and product.
var dmiRules = []dmiRule{
	{assetTag, equals, "7783-7084-3265-9085-8269-3286-77", facts.Azure},
	{assetTag, equals, "OracleCloud.com", facts.Oracle},
	{assetTag, equals, "HUAWEICLOUD", facts.Huawei},
	{assetTag, equals, "ibmcloud", facts.IBM},
	{assetTag, equals, amazonEC2, facts.AWS},

	{sysVendor, equals, amazonEC2, facts.AWS},
	{sysVendor, equals, "Alibaba Cloud", facts.Alibaba},
	{sysVendor, equals, "Hetzner", facts.Hetzner},
	{sysVendor, equals, "DigitalOcean", facts.DigitalOcean},
	{sysVendor, equals, "Vultr", facts.Vultr},
	{sysVendor, equals, "Scaleway", facts.Scaleway},
	{sysVendor, equals, "UpCloud", facts.UpCloud},
	{sysVendor, equals, "Linode", facts.Akamai},
	{sysVendor, equals, "Akamai", facts.Akamai},
	{sysVendor, equals, "Tencent Cloud", facts.Tencent},
	{sysVendor, equals, "Huawei Cloud", facts.Huawei},

	{productName, equals, "Google Compute Engine", facts.GCP},
	{productName, equals, "Google", facts.GCP},
	{productName, equals, "Alibaba Cloud ECS", facts.Alibaba},
	{productName, strings.HasPrefix, "Exoscale", facts.Exoscale},

	{"chassis_vendor", strings.HasPrefix, "IBM:Cloud Compute Server", facts.IBM},
	{"bios_vendor", equals, amazonEC2, facts.AWS},
	{"board_vendor", equals, amazonEC2, facts.AWS},
	{"bios_version", strings.HasSuffix, "amazon", facts.AWS},
	{"product_version", strings.HasSuffix, "amazon", facts.AWS},

	{productName, strings.HasPrefix, "CloudStack", facts.CloudStack},
	{productName, equals, "OpenStack Nova", facts.OpenStack},
	{productName, equals, "OpenStack Compute", facts.OpenStack},
	{assetTag, equals, "OpenStack Nova", facts.OpenStack},
	{assetTag, equals, "OpenStack Compute", facts.OpenStack},
	{assetTag, equals, "OpenTelekomCloud", facts.OpenStack},
	{assetTag, equals, "SAP CCloud VM", facts.OpenStack},
	{assetTag, equals, "Samsung Cloud Platform", facts.OpenStack},
}

// dmi reads each value once, and keeps the first failure.
type dmi struct {
	root   hostfs.Root
	values map[string]string
	err    error
}

func (d *dmi) get(file string) string {
	if value, ok := d.values[file]; ok {
		return value
	}
	name := path.Join(dmiDir, file)
	if file == hypervisorUUID {
		name = file
	}
	data, err := d.root.Read(name, 4<<10)
	rootOnly := file == productSerial || file == productUUID || file == hypervisorUUID
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !rootOnly && d.err == nil {
		d.err = fmt.Errorf("%s: %w", file, err)
	}
	d.values[file] = truncate(strings.TrimSpace(string(data)))
	return d.values[file]
}

func fromDMI(root hostfs.Root) (*facts.Cloud, error) {
	if err := root.Check(); err != nil {
		return nil, err
	}
	d := &dmi{root: root, values: map[string]string{}}
	for _, s := range dmiRules {
		if value := d.get(s.file); s.matches(value, s.want) {
			found := &facts.Cloud{Provider: s.provider, Evidence: s.file + "=" + value}
			if s.want == amazonEC2 && strings.Contains(d.get(productName), ".") { // on Xen it is "HVM domU"
				found.InstanceType = d.get(productName)
			}
			return found, d.err
		}
	}

	// Anyone who can read the Node can read the facts, so the evidence quotes only a prefix of these root-only values.
	if strings.HasPrefix(d.get(productSerial), "GoogleCloud-") {
		return &facts.Cloud{Provider: facts.GCP, Evidence: productSerial + "=GoogleCloud-*"}, d.err
	}
	// A UUID can start with ec2 by chance, so it counts only with the vendors that old EC2 instances show: Xen or none.
	if vendor := d.get(sysVendor); d.err == nil && (vendor == "" || vendor == "Xen") {
		for _, file := range []string{productUUID, hypervisorUUID} {
			if strings.HasPrefix(strings.ToLower(d.get(file)), "ec2") {
				return &facts.Cloud{Provider: facts.AWS, Evidence: file + "=ec2*"}, nil
			}
		}
	}
	return nil, d.err
}
