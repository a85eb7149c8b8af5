package cloud

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/hostfs"
)

// instanceDataFile is the redacted copy. instance-data-sensitive.json can hold secrets, and is never read.
const instanceDataFile = "run/cloud-init/instance-data.json"

// cloudInitNames maps the cloud names that cloud-init spells differently from facts.Provider.
var cloudInitNames = map[string]facts.Provider{
	"aws-china": facts.AWS, "aws-gov": facts.AWS, "azure-china": facts.Azure, "gce": facts.GCP,
	"aliyun": facts.Alibaba, "ibmcloud": facts.IBM, "linode": facts.Akamai,
	"tencentcloud": facts.Tencent, "huaweicloud": facts.Huawei,
}

type instanceData struct {
	V1 struct {
		CloudName string `json:"cloud_name"`
		Platform  string `json:"platform"`
		Region    string `json:"region"`
		Zone      string `json:"availability_zone"`
	} `json:"v1"`
	DS struct {
		MetaData struct {
			InstanceType string `json:"instance-type"`
			IMDS         struct {
				Compute struct {
					VMSize string `json:"vmSize"`
					Zone   string `json:"zone"`
				} `json:"compute"`
			} `json:"imds"`
		} `json:"meta_data"`
	} `json:"ds"`
}

func fromCloudInit(root hostfs.Root) (*facts.Cloud, error) {
	data, err := root.Read(instanceDataFile, 1<<20)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return parseInstanceData(data)
}

func providerNamed(name string) (facts.Provider, bool) {
	provider := cmp.Or(cloudInitNames[name], facts.Provider(name))
	return provider, provider.Known() && provider != facts.None
}

func parseInstanceData(data []byte) (*facts.Cloud, error) {
	var doc instanceData
	if err := json.Unmarshal(data, &doc); err != nil {
		// The shape of "ds" differs between clouds. A type error there is harmless, as the other fields are still decoded.
		if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); !ok || !strings.HasPrefix(mistyped.Field, "ds") {
			return nil, fmt.Errorf("malformed: %w", err)
		}
	}
	meta, evidence := doc.DS.MetaData, "cloud_name="+doc.V1.CloudName
	provider, known := providerNamed(doc.V1.CloudName)
	if !known {
		// cloud-id falls back to the platform too. The platform ec2 names no provider, because many clouds copy that API.
		provider, known = providerNamed(doc.V1.Platform)
		evidence = "platform=" + doc.V1.Platform
	}
	if !known {
		return nil, nil
	}
	found := &facts.Cloud{
		Provider: provider, Evidence: evidence,
		Region: truncate(doc.V1.Region), Zone: truncate(doc.V1.Zone), InstanceType: truncate(meta.InstanceType),
	}
	if provider == facts.Azure { // on Azure, availability_zone holds the fault domain
		found.Zone, found.InstanceType = truncate(meta.IMDS.Compute.Zone), truncate(meta.IMDS.Compute.VMSize)
	}
	return found, nil
}
