package scripts

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandboxrun/sandboxrun/internal/rules/pathrule"
)

func TestEachToolsFilesArePatterns(t *testing.T) {
	for _, tool := range tools {
		assert.Equal(t, strings.ToLower(tool.programs), tool.programs)
		for file := range strings.FieldsSeq(tool.files) {
			_, err := pathrule.Parse(file)
			assert.NoError(t, err, file)
		}
	}
}
