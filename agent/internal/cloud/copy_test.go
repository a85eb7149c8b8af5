package cloud

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mooring-dev/mooring/api/facts"
	"github.com/mooring-dev/mooring/internal/hostfs"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/hosttest"
)

const withUserData = `{"v1": {"cloud_name": "azure", "region": "westeurope", "public_ssh_keys": ["SECRET"]},
	"ds": {"meta_data": {"imds": {"compute": {"vmSize": "Standard_B2s", "zone": "2", "userData": "SECRET"}}}}}`

// throughCopy returns the cloud and the warnings of an agent that sees only the copy.
func throughCopy(t *testing.T, host hostfs.Root) (*facts.Cloud, []string) {
	seen := hosttest.Root(t, nil)
	folder := filepath.Join(string(seen), "run/cloud-init")
	expect.Must(t, os.MkdirAll(folder, 0o700))
	expect.Must(t, CopyInstanceData(context.Background(), host, folder))
	if data, _ := seen.Read(instanceDataFile, maxInstanceData); strings.Contains(string(data), "SECRET") {
		t.Errorf("the copy holds user data: %s", data)
	}
	return Reader(seen)().Identify("")
}

func TestTheCopyNamesTheCloudAndNoMore(t *testing.T) {
	azure := &facts.Cloud{Provider: facts.Azure, Evidence: "cloud_name=azure", Region: "westeurope", Zone: "2", InstanceType: "Standard_B2s"}
	for name, c := range map[string]struct {
		files   map[string]string
		late    bool
		want    *facts.Cloud
		warning string
	}{
		"there":            {files: map[string]string{instanceDataFile: withUserData}, want: azure},
		"written later":    {files: map[string]string{enabledFile: ""}, late: true, want: azure},
		"never written":    {files: map[string]string{enabledFile: ""}, warning: "had not written it"},
		"done without one": {files: map[string]string{enabledFile: "", resultFile: "{}"}, want: &facts.Cloud{Provider: facts.None}},
		"no cloud-init":    {want: &facts.Cloud{Provider: facts.None}},
		"malformed":        {files: map[string]string{instanceDataFile: `{"ds": SECRET`}, warning: "malformed"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := hosttest.Root(t, c.files)
				if c.late {
					time.AfterFunc(copyPatience/2+time.Millisecond, func() { hosttest.Write(t, host, instanceDataFile, withUserData) })
				}
				got, warnings := throughCopy(t, host)
				if diff := cmp.Diff(c.want, got); diff != "" || (c.warning == "") != (len(warnings) == 0) || !strings.Contains(strings.Join(warnings, ""), c.warning) {
					t.Errorf("got the warnings %q, and the cloud differs by %q", warnings, diff)
				}
			})
		})
	}
}
