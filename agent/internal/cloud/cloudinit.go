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

const (
	// instanceDataFile is the world-readable copy. Some data sources leave user data even in this one.
	instanceDataFile = "run/cloud-init/instance-data.json"
	maxInstanceData  = 1 << 20
)

// cloudInitNames maps the cloud names that cloud-init spells differently from facts.Provider.
var cloudInitNames = map[string]facts.Provider{
	"aws-china": facts.AWS, "aws-gov": facts.AWS, "azure-china": facts.Azure, "gce": facts.GCP,
	"aliyun": facts.Alibaba, "ibmcloud": facts.IBM, "linode": facts.Akamai,
	"tencentcloud": facts.Tencent, "huaweicloud": facts.Huawei,
}

// instanceData holds all that is read of the file, and so all that CopyInstanceData lets through.
type instanceData struct {
	// CopyError says why CopyInstanceData could not read the file.
	CopyError string `json:"mooring_copy_error,omitempty"`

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
	data, err := root.Read(instanceDataFile, maxInstanceData)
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

func decodeInstanceData(data []byte) (doc instanceData, err error) {
	if err := json.Unmarshal(data, &doc); err != nil {
		// The shape of "ds" differs between clouds. A type error there is harmless, as the other fields are still decoded.
		if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); !ok || !strings.HasPrefix(mistyped.Field, "ds") {
			return doc, fmt.Errorf("malformed: %w", err)
		}
	}
	if doc.CopyError != "" {
		return doc, errors.New(doc.CopyError)
	}
	return doc, nil
}

func parseInstanceData(data []byte) (*facts.Cloud, error) {
	doc, err := decodeInstanceData(data)
	if err != nil {
		return nil, err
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
