package cloud

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/mooring-dev/mooring/internal/hostfs"
	"github.com/mooring-dev/mooring/internal/wake"
)

const (
	// cloud-init writes the first of these files early in a boot that it takes part in, and the second when it is done.
	enabledFile, resultFile = "run/cloud-init/enabled", "run/cloud-init/result.json"
	// copyPatience bounds how long a cloud-init that is still at work holds up the agent.
	copyPatience = 30 * time.Second
)

// CopyInstanceData writes into a folder an instance-data.json with only the fields that the agent reads, or nothing
// if the host has no such file. A file that cannot be read is no error here: the copy says so, and the agent reports it.
func CopyInstanceData(ctx context.Context, root hostfs.Root, folder string) error {
	ctx, cancel := context.WithTimeout(ctx, copyPatience)
	defer cancel()
	doc, err := awaitInstanceData(ctx, root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		doc = instanceData{CopyError: fmt.Sprintf("%v; delete the agent's pod to read it again", err)}
	}
	data, _ := json.Marshal(doc) // it holds only strings
	return os.WriteFile(filepath.Join(folder, path.Base(instanceDataFile)), data, 0o644)
}

func awaitInstanceData(ctx context.Context, root hostfs.Root) (instanceData, error) {
	exists := func(name string) bool {
		_, err := root.Stat(name)
		return err == nil
	}
	for exists(enabledFile) && !exists(resultFile) && !exists(instanceDataFile) {
		if !wake.Sleep(ctx, 200*time.Millisecond) {
			return instanceData{}, errors.New("cloud-init had not written it when the agent started")
		}
	}
	data, err := root.Read(instanceDataFile, maxInstanceData)
	if err != nil {
		return instanceData{}, err
	}
	return decodeInstanceData(data)
}
