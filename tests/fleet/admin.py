"""What an operator, or Kafka itself, may do to a topic."""

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from scripts.local import wait_until
from tests.support import kafka


def _ask(broker, request):
    admin = AdminClient({"bootstrap.servers": broker})
    for future in request(admin).values():
        future.result(kafka.PATIENCE)


def configure(broker, topic, settings):
    entries = [ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in settings.items()]
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    _ask(broker, lambda admin: admin.incremental_alter_configs([resource]))


def add_partitions(broker, topic, total):
    _ask(broker, lambda admin: admin.create_partitions([NewPartitions(topic, total)]))
    wait_until(lambda: len(kafka.end_offsets(broker, topic)) == total, ignoring=(KafkaException,))


def expire(broker, topic):
    """Delete every message, as retention would."""
    ends = [TopicPartition(topic, *each) for each in enumerate(kafka.end_offsets(broker, topic))]
    _ask(broker, lambda admin: admin.delete_records(ends))


def delete(broker, topic):
    _ask(broker, lambda admin: admin.delete_topics([topic]))
    admin = AdminClient({"bootstrap.servers": broker})
    wait_until(lambda: topic not in admin.list_topics(timeout=kafka.PATIENCE).topics)


def commit_ends(broker, group, topic):
    """Commit the topic's ends for a group, as its reader would once it has sent everything on."""
    with Consumer({"bootstrap.servers": broker, "group.id": group}) as consumer:
        ends = [TopicPartition(topic, *each) for each in enumerate(kafka.end_offsets(broker, topic))]
        consumer.commit(offsets=ends, asynchronous=False)
