package proposal

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"strings"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/internal/yamltext"
)

// documents cuts a file at its --- lines. The text of each document is needed for errors, and for a bare config.
func documents(text string) (all []string, err error) {
	for reader := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text))); ; {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		all = append(all, string(document))
	}
}

// decode returns the object in a YAML document, or the objects in a JSON stream, as JSON.
func decode(document string) (objects []json.RawMessage, err error) {
	for decoder := utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(document), len(document)); err == nil; {
		var object json.RawMessage
		if err = decoder.Decode(&object); len(object) > 0 && string(object) != "null" {
			objects = append(objects, object)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	// The decoder returns JSON unchanged, and only a JSON stream can fail after its first object.
	if len(objects) > 0 && (err != nil || strings.HasSuffix(strings.TrimSpace(document), string(objects[len(objects)-1]))) {
		return objects, err
	}
	// In YAML the decoder silently drops a repeated key, and any text that follows the first object.
	if parsed, err := yamltext.Documents(document); err != nil {
		return nil, err
	} else if len(parsed) > 1 {
		return nil, errors.New("put --- on a line of its own between documents")
	}
	if _, err := yaml.YAMLToJSONStrict([]byte(document)); err != nil {
		return nil, err
	}
	return objects, err
}
