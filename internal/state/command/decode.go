package command

import (
	"fmt"

	"google.golang.org/protobuf/proto"
)

// UnreadableError says why a member cannot apply an entry. The entry may be sound, and only newer than the member.
type UnreadableError struct {
	// Level is the level that the entry needs, as far as this member can tell, and Max the highest that it runs.
	Level, Max Level
	// Cause is what could not be read. It is nil if the level alone stands in the way.
	Cause error
}

func (e *UnreadableError) Error() string {
	if e.Cause != nil {
		return fmt.Sprintf("the log holds an entry that this member cannot read: %v", e.Cause)
	}
	return fmt.Sprintf("the log holds an entry of level %d, and this member runs levels up to %d: "+
		"upgrade its binary, or raise its --max-level", e.Level, e.Max)
}

func (e *UnreadableError) Unwrap() error { return e.Cause }

// DecodeEntry reads an entry for a member that runs levels up to limit. Its only error is an *UnreadableError.
// The keys and values of its commands may lie within data.
func DecodeEntry(data []byte, limit Level) (*Entry, error) {
	header, err := ReadHeader(data)
	if err != nil {
		return nil, &UnreadableError{Max: limit, Cause: err}
	}
	if header.Level > limit {
		return nil, &UnreadableError{Level: header.Level, Max: limit}
	}
	level, err := checkShape(data, entryShape, limit)
	if err != nil {
		return nil, err
	}
	entry := new(Entry)
	if borrowEntry(data, entry) {
		return entry, nil
	}
	if err := proto.Unmarshal(data, entry); err != nil {
		return nil, &UnreadableError{Level: level, Max: limit, Cause: err}
	}
	return entry, nil
}

// Decode reads one command, as DecodeEntry does.
func Decode(data []byte, limit Level) (*Command, error) {
	level, err := checkShape(data, commandShape, limit)
	if err != nil {
		return nil, err
	}
	c, err := unmarshalCommand(data)
	if err != nil {
		return nil, &UnreadableError{Level: level, Max: limit, Cause: err}
	}
	return c, nil
}

// checkShape returns the level of a message that holds nothing unknown, and nothing above limit.
func checkShape(data []byte, s *shape, limit Level) (Level, error) {
	level, err := s.scan(data, 0)
	if err != nil {
		return 0, &UnreadableError{Max: limit, Cause: fmt.Errorf("%w: upgrade its binary", err)}
	}
	if level > limit {
		return 0, &UnreadableError{Level: level, Max: limit}
	}
	return level, nil
}
