package peers.flink;

/** An item's whole score on a board. */
public final class Score {
    /** Null if only progress is reported. */
    public String board;

    public String item;
    public long value;
    /** How many of the topic's events are done once this is stored. */
    public int events;

    public Score() {}

    Score(String board, String item, long value, int events) {
        this.board = board;
        this.item = item;
        this.value = value;
        this.events = events;
    }

    static Score progress(int events) {
        return new Score(null, null, 0, events);
    }
}
