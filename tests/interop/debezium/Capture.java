import io.apicurio.registry.utils.converter.avro.AvroData;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.HexFormat;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.Schema;
import org.json.JSONObject;

/** Runs the connector that the system properties describe, and prints each record as a line of JSON. */
public class Capture {
    private static final AvroData AVRO = new AvroData(100);

    public static void main(String[] arguments) {
        DebeziumEngine.create(Connect.class)
                .using(System.getProperties())
                .using((succeeded, message, failure) -> {
                    new Exception(message, failure).printStackTrace();
                    Runtime.getRuntime().halt(1);
                })
                .notifying(event -> {
                    var record = event.value();
                    System.out.println(new JSONObject()
                            .put("topic", record.topic())
                            .put("key", encode(record.keySchema(), record.key()))
                            .put("value", encode(record.valueSchema(), record.value())));
                })
                .build()
                .run();
    }

    private static JSONObject encode(Schema connectSchema, Object value) {
        if (value == null) {
            return null;
        }
        var schema = AVRO.fromConnectSchema(connectSchema);
        var bytes = new ByteArrayOutputStream();
        try {
            new GenericDatumWriter<>(schema)
                    .write(AVRO.fromConnectData(connectSchema, value), EncoderFactory.get().directBinaryEncoder(bytes, null));
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
        return new JSONObject().put("schema", schema.toString()).put("hex", HexFormat.of().formatHex(bytes.toByteArray()));
    }
}
